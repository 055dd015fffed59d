"""Who may preempt whom, when that is worth its cost, and which victims are chosen."""
