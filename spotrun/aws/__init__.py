"""Everything that spotrun asks of EC2, IAM and STS."""
