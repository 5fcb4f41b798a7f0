from .dynamics.td import TD as TD
from .values.formula import Formula as Formula
from .values.linear import Linear as Linear
from .values.linear import Tabular as Tabular
from .values.network import Network as Network
from .values.value import Value as Value
