"""What can be told of a graph: whether its rows are independent, and which tools match it."""
