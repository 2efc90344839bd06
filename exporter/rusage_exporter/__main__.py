import sys

from rusage_exporter.cli.main import main

sys.exit(main())
