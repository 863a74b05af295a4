"""Users' tables in, predictions out, and saved models."""

from typing import TYPE_CHECKING

from betasets._base.lazy import export_lazily

if TYPE_CHECKING:
    from betasets.io.predictions import split_labels as split_labels
    from betasets.io.reading import read_table as read_table
    from betasets.readers.options import TableError as TableError
    from betasets.readers.options import TableWarning as TableWarning
    from betasets.saved.archive import ModelFileError as ModelFileError
    from betasets.saved.archive import read_manifest as read_manifest
    from betasets.saved.persistence import TrainingRowsWarning as TrainingRowsWarning
    from betasets.saved.persistence import load as load
    from betasets.saved.persistence import save as save

# Imported on first use: a manifest needs no pandas, and a table no scikit-learn.
_EXPORTS = {
    "io.predictions": ["split_labels"],
    "io.reading": ["read_table"],
    "readers.options": ["TableError", "TableWarning"],
    "saved.archive": ["ModelFileError", "read_manifest"],
    "saved.persistence": ["TrainingRowsWarning", "load", "save"],
}
__getattr__, __all__ = export_lazily(__name__, _EXPORTS)
