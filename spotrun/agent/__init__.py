"""What runs on an instance. It needs only boto3, on Python 3.10 or later."""
