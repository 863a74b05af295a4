"""The versions of betasets, of Python and of the libraries that results depend on."""

__version__ = "0.3.0"

_LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "statsmodels", "rpy2", "rpy2-rinterface")


def get_versions(*extra_libraries: str) -> dict[str, str]:
    """Return each version by name; "missing" for a library that is not installed."""
    # Imported here, since every worker imports this module and few need these.
    import platform
    from importlib.metadata import PackageNotFoundError, version

    versions = {"betasets": __version__, "Python": platform.python_version()}
    for name in (*_LIBRARIES, *(name for name in extra_libraries if name not in versions)):
        try:
            versions[name] = version(name)
        except PackageNotFoundError, ValueError:
            versions[name] = "missing"
    return versions
