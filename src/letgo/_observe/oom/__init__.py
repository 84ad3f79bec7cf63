"""What filled the memory at a failed request, from that one capture and the source of the calls under way."""
