"""What a compilation tells its user: progress, tables and the HTML report."""
