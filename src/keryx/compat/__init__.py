"""The formats, tools and routes of the programs that Keryx replaces."""
