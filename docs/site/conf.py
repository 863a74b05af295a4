"""The Sphinx configuration, which build.py uses."""

import os

import betasets

project = html_title = "betasets"
release = betasets.__version__
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
]
exclude_patterns = [".built"]

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_show_copyright = False
# Quotes and dashes are often code here.
smartquotes = False
copybutton_exclude = ".linenos, .gp, .go"

myst_heading_anchors = 4
nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_show_tb = True
nb_execution_timeout = 600
nb_merge_streams = True
# The pages show no widget, so they need no script from another host.
nb_ipywidgets_js = {}
# A page cannot redraw a progress bar, so the kernels never draw one.
os.environ["TQDM_MININTERVAL"] = "inf"

default_role = "py:obj"
add_module_names = False
toc_object_entries_show_parents = "hide"
autosummary_generate = False
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_google_docstring = False
napoleon_use_param = napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]


def skip_third_party_member(app, what, name, value, skip, options):
    """Skip what a class inherits from another library. None leaves the decision to autodoc."""
    function = getattr(value, "fget", None) or getattr(value, "func", value)
    module = getattr(function, "__module__", None) or ""
    return None if module.startswith("betasets") else True


def setup(app):
    app.connect("autodoc-skip-member", skip_third_party_member)
