"""Sphinx's settings for `make docs`. The source is the repository's root, so links work here as on GitHub."""

import re

from sphinx.util.inspect import signature, stringify_signature

project = "dualmrf"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md"]
exclude_patterns = [".*", "out"]  # not even walked
myst_heading_anchors = 3
smartquotes = False  # docstrings quote code

default_role = "code"
autodoc_typehints = "none"  # the docstrings give shapes, which say more
autodoc_preserve_defaults = True
autodoc_member_order = "bysource"
autodoc_mock_imports = ["torch"]
napoleon_use_param = False  # which would repeat a description for each of "a, b: ..."
napoleon_custom_sections = [("Attributes", "params_style"), ("Solvers read these attributes", "params_style")]

html_theme = "furo"
html_title = project
html_extra_path = ["index.html"]
html_show_copyright = False
html_copy_source = False

# Outside backticks, reStructuredText would read (*shape, L), |a - b| and weights_ as markup.
_CODE_OR_MARKUP = re.compile(r"(`[^`]*`)|([*|]|(?<=\w)_\b)")


def _add_menu(app, name, source):
    """The menu is the README's table of pages."""
    if name == root_doc:
        pages = re.findall(r"^\| \[(.+?)\]\((\S+)\.md\) \|", source[0], re.MULTILINE)
        entries = "".join(f"{title} <{page}>\n" for title, page in pages)
        source[0] += f"\n```{{toctree}}\n:hidden:\n{entries}```\n"


def _escape_formulas(app, what, name, documented, options, lines):
    text = _CODE_OR_MARKUP.sub(lambda found: found[1] or "\\" + found[2], "\n".join(lines))
    lines[:] = text.split("\n")


def _sign_layers(app, what, name, documented, *unused):
    """The mock of torch.nn.Module hides a layer's own arguments."""
    if what == "class" and name.startswith("dualmrf.torch."):
        arguments = signature(documented.__init__, bound_method=True)
        return stringify_signature(arguments, show_annotation=False), None
    return None


def setup(app):
    app.connect("autodoc-process-signature", _sign_layers)
    app.connect("source-read", _add_menu)
    app.connect("autodoc-process-docstring", _escape_formulas, priority=400)  # before Napoleon adds markup
