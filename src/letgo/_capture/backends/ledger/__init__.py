"""The CUDA ledger, from Python: native/ledger does the recording."""
