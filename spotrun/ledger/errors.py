"""The errors of any store, for code that does not know which one it has."""

from spotrun.ledger.folder import FolderError
from spotrun.ledger.s3 import AWS_ERRORS

STORE_ERRORS = (*AWS_ERRORS, FolderError)
