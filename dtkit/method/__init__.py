"""The learning method. It knows neither tasks nor formats."""
