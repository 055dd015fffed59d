"""Each account's recent use against its entitlement, and the order of waiting jobs that follows from it."""
