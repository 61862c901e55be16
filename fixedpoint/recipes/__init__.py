"""Results that take several rounded steps. The operator table publishes each recipe."""
