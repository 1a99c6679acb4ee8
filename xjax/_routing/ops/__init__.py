"""The handlers of the table's rows. Each gets xarray's own function, then the call's arguments."""
