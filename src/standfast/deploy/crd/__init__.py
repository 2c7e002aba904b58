"""From a user's class to its CustomResourceDefinition."""
