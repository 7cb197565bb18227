/* The pause that lets an Intel card go idle. After its last command an engine keeps polling its
 * ring until a thread of the driver stops it, and a process that ends meanwhile can get the engine
 * reset. Ferry cannot see an _exit coming, so it pauses whenever its work may be over. A process
 * that has noted no work never pauses. */
#pragma once

/* Makes exit() call idle_wait_before_exit, ahead of the handlers of a driver that has started. */
void idle_register_exit_handler(void);

/* For each submission to an Intel card, and each look at one that may still be running. */
void idle_note_work(void);

/* For a caller that has drained its own work. Calls with no work between them share one pause. */
void idle_pause(void);
/* The same, but other threads first get a moment to finish the copies that they are waiting for. */
void idle_wait_before_exit(void);
