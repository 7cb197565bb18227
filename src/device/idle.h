/* The pause that lets an Intel card go idle. After its last command an engine keeps polling its
 * ring until a thread of the driver stops it, and a process that ends meanwhile can get the engine
 * reset. Ferry cannot see an _exit coming, so it pauses whenever its work may be over. A process
 * that has noted no work never pauses. */
#pragma once

/* Makes exit() call idle_wait_before_exit, ahead of the handlers of a driver that has started. */
void idle_register_exit_handler(void);

/* Call this for each submission to an Intel card, and each poll of work that may still be
 * running. */
void idle_note_work(void);

/* Pauses, once the caller has drained its own work. Calls with no work between them share one
 * pause. */
void idle_pause(void);
/* Pauses like idle_pause, but first gives other threads a moment to finish their copies. */
void idle_wait_before_exit(void);
