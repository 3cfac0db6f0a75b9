"""Arguments and presentation. Each command imports its work only when it runs."""
