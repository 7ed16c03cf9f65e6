// One process for all the tests, so that they share one service.

import "./gate.ts";
import "./faults.ts";
import "./ai.ts";
