"""The report of a finished run: its summary, tables, figures and report.html."""
