"""What the package raises."""


class Error(Exception):
    """tutti refused a job or its data, or the run failed."""


class ExportError(Error):
    """The module cannot be exported, or the export would be another model."""
