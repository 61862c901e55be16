"""What can be told of a plan: whether its rows are independent, and which tools match it."""
