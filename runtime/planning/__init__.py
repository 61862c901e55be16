"""From a Graph to a Plan that can run. Nothing here changes a bit."""
