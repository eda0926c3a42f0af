"""Each job as a page of named steps, and what every job does around them."""
