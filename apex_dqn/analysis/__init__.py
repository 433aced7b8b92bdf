"""`apex report`: from run folders to figures, tables and a page."""
