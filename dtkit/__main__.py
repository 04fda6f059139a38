import sys

from dtkit.present.cli import main

sys.exit(main())
