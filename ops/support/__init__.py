"""What operators share: reading arguments, images, biases, and the precision of recipes."""
