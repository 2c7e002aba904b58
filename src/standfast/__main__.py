from standfast.cli.main import main

raise SystemExit(main())
