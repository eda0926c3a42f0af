"""report.html, and the charts that it shares with notebooks."""
