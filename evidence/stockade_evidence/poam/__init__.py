"""The plan of action and milestones (POA&M): each finding and failed control, as a function of records."""
