"""What operators share: reading arguments, images, and the precision of recipes."""
