"""All that xjax knows of xarray's insides. No other package uses a private name of xarray."""
