"""The Cycle Walk: a chain with a stated target, whose moves exchange edges of two trees."""
