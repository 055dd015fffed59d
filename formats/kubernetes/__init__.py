"""What Kubernetes says about its nodes."""
