"""The column types. The columns of files and of DataFrames go through the same classes."""

from betasets.data.column_types.base import COLUMN_TYPES as COLUMN_TYPES
from betasets.data.column_types.base import Column as Column
from betasets.data.column_types.base import ColumnType as ColumnType
from betasets.data.column_types.base import RInput as RInput
from betasets.data.column_types.base import detect_column_type as detect_column_type
from betasets.data.column_types.base import factorize_values as factorize_values
from betasets.data.column_types.base import is_numpy_number as is_numpy_number
from betasets.data.column_types.boolean import Boolean
from betasets.data.column_types.date import Date
from betasets.data.column_types.duration import Duration
from betasets.data.column_types.nominal import Category, Text
from betasets.data.column_types.number import Number

# The first type that matches a column is its type, and text takes the rest.
BOOLEAN = Boolean().register()
NUMBER = Number().register()
DATE = Date().register()
DURATION = Duration().register()
CATEGORY = Category().register()
TEXT = Text().register()
