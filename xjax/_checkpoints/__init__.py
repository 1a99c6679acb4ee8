"""What `xjax.orbax` adds to a checkpoint, and knows of one. These modules do not import Orbax."""
