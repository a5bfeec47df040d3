"""From stored runs to tables, figures and a page. Nothing here names a component."""
