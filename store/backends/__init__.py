"""The places that OUT can be, a disk or S3, and the lock that admits one writer to each."""
