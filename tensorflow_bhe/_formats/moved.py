"""The modules that earlier releases defined public objects in, by whose names pickles find them."""

import sys
from importlib import import_module

# Below the package, each earlier name with today's.
_MODULES = {
    "_dynamic": "_table",
    "_dynamic.embedding_lookup": "_deeprec.embedding_lookup",
    "_dynamic.get_variable": "_deeprec.get_variable",
    "_dynamic.policy": "_table.policy",
    "_dynamic.variable": "layers._dynamic_dimension_variable",
    "_frozen.adaptive": "layers._stored",
    "_frozen.hashed": "layers._stored",
    "_frozen.learned": "layers._stored",
    "_frozen.table": "layers._stored",
    "_hash_ops": "_inputs.hashing",
    "layers._coded_layers": "layers._stored",
    "layers._dynamic_dimension_column": "_deeprec.column",
}

for _earlier, _today in _MODULES.items():
    sys.modules[f"tensorflow_bhe.{_earlier}"] = import_module(f"tensorflow_bhe.{_today}")
