from manywheel.cli import main

raise SystemExit(main())
