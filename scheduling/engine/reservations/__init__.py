"""GPUs that are set aside: held while victims leave, promised to a job, or booked for a window."""
