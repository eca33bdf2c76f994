"""Senate plans nested in a House map: finding one at random, and counting them all."""
