"""Files as people save them, read into tables whose row labels are their line numbers."""
