"""`letgo attach`. arrival.py and stay.py run in the target, exchange.py on both sides, and the rest in the command."""
