"""Making tasks from real commits and pull requests, after SWE-Universe (arXiv 2602.02361)."""
