"""Settings that no module's public names lead to, as when C code or a thread keeps them.

The keys are modules, and are part of a snapshot's format, as is what each getter returns.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from codeact_guest.kernel.settings.holders import is_own

_DIALECT = (
    *("delimiter", "doublequote", "escapechar", "lineterminator"),
    *("quotechar", "quoting", "skipinitialspace", "strict"),
)


class Accessor(NamedTuple):
    """Both take the module."""

    get: Callable[[Any], Any]
    set: Callable[[Any, Any], object]
    always_differs: bool = False
    """What `get` returns cannot be compared with what it returned at first."""


def read(name: str) -> Any:
    return ACCESSORS[name].get(sys.modules[name])


def _get_numpy(numpy: Any) -> Any:
    return numpy.geterr(), numpy.get_printoptions()


def _set_numpy(numpy: Any, state: Any) -> None:
    errors, printing = state
    numpy.seterr(**errors)
    numpy.set_printoptions(**printing)


def _get_sys(module: Any) -> Any:
    return module.getrecursionlimit(), module.get_int_max_str_digits(), list(module.argv)


def _set_sys(module: Any, state: Any) -> None:
    recursion, digits, module.argv = state
    module.setrecursionlimit(recursion)
    module.set_int_max_str_digits(digits)


def _get_umask(os: Any) -> int:
    mask: int = os.umask(0o022)
    os.umask(mask)
    return mask


def _get_csv(csv: Any) -> Any:
    dialects = {}
    for name in csv.list_dialects():
        dialect = csv.get_dialect(name)
        dialects[name] = {field: getattr(dialect, field) for field in _DIALECT}
    return csv.field_size_limit(), dialects


def _set_csv(csv: Any, state: Any) -> None:
    limit, dialects = state
    csv.field_size_limit(limit)
    for name, fields in dialects.items():
        csv.register_dialect(name, **fields)


def _get_logging(logging: Any) -> Any:
    named = logging.root.manager.loggerDict.items()
    loggers = {"": logging.root}
    loggers |= {name: logger for name, logger in named if isinstance(logger, logging.Logger)}
    states = {}
    for name, logger in loggers.items():
        filters = [one for one in logger.filters if _is_users_filter(one)]
        handlers = list(logger.handlers)
        states[name] = (logger.level, logger.propagate, logger.disabled, handlers, filters)
    return states, logging.root.manager.disable, dict(logging._levelToName)


def _set_logging(logging: Any, state: Any) -> None:
    states, disabled_level, level_names = state
    for level, name in level_names.items():
        logging.addLevelName(level, name)
    for name, (level, propagate, disabled, handlers, filters) in states.items():
        logger = logging.getLogger(name)
        logger.propagate = propagate
        logger.disabled = disabled
        logger.handlers = handlers
        logger.filters = [one for one in logger.filters if not _is_users_filter(one)] + filters
        logger.level = level
    logging.disable(disabled_level)  # It also clears each logger's cache of levels.


def _is_users_filter(log_filter: Any) -> bool:
    """A library adds its own again when it is imported."""
    module = getattr(log_filter, "__module__", "")
    return module in ("__main__", "logging") or is_own(sys.modules.get(module))


ACCESSORS = {
    "csv": Accessor(_get_csv, _set_csv),
    "decimal": Accessor(
        lambda decimal: decimal.getcontext(),
        lambda decimal, context: decimal.setcontext(context),
        always_differs=True,
    ),
    "locale": Accessor(
        lambda locale: locale.setlocale(locale.LC_ALL),
        lambda locale, names: locale.setlocale(locale.LC_ALL, names),
    ),
    "logging": Accessor(_get_logging, _set_logging, always_differs=True),
    "mimetypes": Accessor(
        lambda mimetypes: mimetypes._db, lambda mimetypes, table: setattr(mimetypes, "_db", table)
    ),
    "numpy": Accessor(_get_numpy, _set_numpy),
    "numpy.random": Accessor(
        lambda random: random.get_state(),
        lambda random, state: random.set_state(state),
        always_differs=True,
    ),
    "os": Accessor(_get_umask, lambda os, mask: os.umask(mask)),
    "random": Accessor(
        lambda random: random.getstate(),
        lambda random, state: random.setstate(state),
        always_differs=True,
    ),
    "scipy.special": Accessor(
        lambda special: special.geterr(), lambda special, errors: special.seterr(**errors)
    ),
    "sklearn": Accessor(
        lambda sklearn: sklearn.get_config(), lambda sklearn, config: sklearn.set_config(**config)
    ),
    "socket": Accessor(
        lambda socket: socket.getdefaulttimeout(),
        lambda socket, seconds: socket.setdefaulttimeout(seconds),
    ),
    "sys": Accessor(_get_sys, _set_sys),
    "xml.etree.ElementTree": Accessor(
        lambda tree: dict(tree._namespace_map),
        lambda tree, prefixes: tree._namespace_map.update(prefixes),
    ),
}
