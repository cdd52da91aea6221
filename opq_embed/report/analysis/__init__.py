"""What `analyze` measures: the paper's tables, and the error on a user's weights."""
