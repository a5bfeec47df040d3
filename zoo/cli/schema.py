"""`zoo schema`."""

import json

from zoo.cli.arguments import Plugins


def schema(plugins: Plugins = None) -> None:
    """Print the JSON Schema of recipes, for editors."""
    from zoo.bench.recipe.schema import recipe_schema

    print(json.dumps(recipe_schema(), indent=2))
