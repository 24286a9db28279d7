"""All that knows of older formats: the migrations, the feature SQL of their time, and their networks."""
