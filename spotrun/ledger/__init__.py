"""A sweep's record in S3, which is its only state."""
