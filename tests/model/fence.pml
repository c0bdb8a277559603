/*
 * The transactional fence, for one key: see docs/transactional.md, and keys.sql and attempts.sql in
 * src/ledger/postgres/sql. The script "check" searches every state.
 *
 * Any process can stall for any time between two steps. The ledger's work under the lock on the key's row is one
 * step, since whoever meets its locks waits or changes nothing, and readers see none of it before its commit.
 *
 * Left out: other keys, a different request under the key, the end of the retention, and operators.
 * A claim whose connection broke is made again as a new attempt, which is the same as the client's next try.
 * Each WITHOUT_ switch removes one safeguard.
 */

#define GATEWAYS 2
#define TRIES 3

/* Each try of the client is one attempt, numbered from 1. A reply is its attempt's number if it is a receipt. */
#define NONE 0
#define REFUSAL 255

mtype = { absent, running, finished, unknown };                 /* The key's state. */
mtype = { success, redirect, kept_refusal, error_or_silence };  /* What a gateway hears from the application. */
mtype = { look, store, mark_unknown, release };                 /* What a settlement asks for. */
mtype = { committed, committing, fenced, open, lost, failed };  /* What became of an attempt, or of the question. */
mtype = { taken, replay, busy };                                /* What a claim finds. */

typedef KeyRow {
  mtype state = absent;
  byte attempt;
  byte reply
};

typedef AttemptRow {
  bool exists;
  bool has_receipt;
  bool locked  /* By the application, from its receipt to its COMMIT or ROLLBACK. */
};

KeyRow key;
AttemptRow rows[TRIES + 1];
bool sent[TRIES + 1];
chan requests = [0] of { byte };

/* The promises, and what they are judged by. With -DONLY=NAME, that one alone is asserted. */

#define ALL 0
#define ONE_EFFECT 1
#define TRUE_RECEIPT 2
#define SAME_REPLY 3
#define TRUE_DENIAL 4
#define NO_DEADLOCK 5

#ifndef ONLY
#define ONLY ALL
#endif
#define promise(name, holds) assert((ONLY != ALL && ONLY != name) || (holds))

byte effect_of;
byte final_reply;
bool denied[TRIES + 1];

inline take_effect() {
  promise(ONE_EFFECT, effect_of == NONE);
  promise(TRUE_DENIAL, !denied[attempt] && final_reply != REFUSAL);
  effect_of = attempt
}

inline give_final_reply(given) {
  promise(TRUE_RECEIPT, given == REFUSAL || given == effect_of);
  promise(TRUE_DENIAL, given != REFUSAL || effect_of == NONE);
  promise(SAME_REPLY, final_reply == NONE || final_reply == given);
  final_reply = given
}

inline deny_effect() {
  promise(TRUE_DENIAL, effect_of != attempt);
  denied[attempt] = true
}

/* The ledger. */

inline write_key(new_state, new_attempt, new_reply) {
  key.state = new_state;
  key.attempt = new_attempt;
  key.reply = new_reply
}

inline take_key() {
  write_key(running, attempt, NONE);
  rows[attempt].exists = true;
  outcome = taken
}

/* Finds out what became of an attempt. A receipt moves to the key. */
inline collect(which, fences) {
  if
  :: !rows[which].exists ->
    outcome = fenced
#ifndef WITHOUT_SKIP_LOCKED
  :: rows[which].exists && rows[which].locked ->
#ifdef WITHOUT_SECOND_LOOK
    outcome = fenced
#else
    outcome = committing
#endif
#endif
  :: rows[which].exists && !rows[which].locked ->
    if
#ifndef WITHOUT_COLLECTING
    :: rows[which].has_receipt ->
      rows[which].exists = false;
      rows[which].has_receipt = false;
      write_key(finished, which, which);
      outcome = committed
#endif
    :: else ->
      rows[which].exists = !(fences);
      outcome = (fences -> fenced : open)
    fi
  fi
}

/* Three steps, since the key's row is read before it is locked. */
inline claim() {
  atomic {
    if
    :: key.state == absent ->
      take_key()
    :: else ->
      outcome = busy
    fi
  }
  atomic {
    if
    :: outcome == taken || key.attempt == attempt ->
      outcome = taken
    :: outcome != taken && key.attempt != attempt && key.state == finished ->
      reply = key.reply;
      outcome = replay
    :: else ->
      seen_attempt = key.attempt;
      seen_state = key.state
    fi
  }
  atomic {
    if
#ifdef WITHOUT_RECHECK
    :: seen_attempt != NONE ->
#else
    :: seen_attempt != NONE && seen_attempt == key.attempt && seen_state == key.state ->
#endif
      /* A lease can lapse, and be renewed, at any time. */
      if
      :: lapsed = (seen_state == running)
      :: lapsed = false
      fi;
      collect(seen_attempt, lapsed);
      if
      :: outcome == fenced && lapsed ->
        take_key()
      :: outcome = busy  /* Also after fencing, if the ledger is too full to take a key. */
      fi
    :: skip  /* The row has changed, or another gateway has it locked. */
    fi;
    seen_attempt = NONE;
    seen_state = 0;
    lapsed = false
  }
}

inline settle() {
  if
#ifdef WITHOUT_OWNER_CHECK
  :: key.state == absent ->
#else
  :: key.attempt != attempt ->
#endif
    outcome = lost
  :: key.attempt == attempt && key.state == finished ->
    outcome = committed
  :: else ->
    collect(attempt, (wish == store || wish == release))
  fi;
  if
  :: outcome == committed ->
    reply = key.reply
  :: outcome == fenced && wish == store ->
    write_key(finished, attempt, REFUSAL)
  :: outcome == fenced && wish == release ->
    write_key(absent, NONE, NONE)
  :: (outcome == fenced || outcome == open) && wish == mark_unknown ->
    key.state = unknown
  :: else
  fi
}

/* The application may run an attempt any number of times, at any time after it was sent. */
proctype Application(byte attempt) {
end_idle:
  do
  :: atomic {
#if defined(WITHOUT_FENCE)
      sent[attempt] ->
#elif defined(WITHOUT_RECEIPT_CHECK)
      sent[attempt] && rows[attempt].exists ->
#else
      /* Otherwise storing the receipt raises, and the transaction leaves nothing. */
      sent[attempt] && rows[attempt].exists && !rows[attempt].has_receipt ->
#endif
#ifndef WITHOUT_ROW_LOCK
      rows[attempt].locked = true
#else
      skip
#endif
    }
    if
    :: atomic {  /* COMMIT */
        take_effect();
        rows[attempt].has_receipt = rows[attempt].exists;
        rows[attempt].locked = false
      }
    :: rows[attempt].locked = false  /* ROLLBACK, also by the server when the transaction has idled too long. */
    :: break                         /* It freezes with the lock held, which must block no gateway. */
    fi
  od
}

/* It tries again whatever it has heard and without waiting, which covers every reply that is lost on the way to it. */
proctype Client() {
  byte attempt = 1;
  do
  :: atomic {
      attempt <= TRIES ->
      requests ! attempt
    }
    attempt++
  :: attempt > TRIES ->
    break
  od
}

/* A question to the ledger can fail before it arrives, or take effect and have its reply lost. */
inline maybe_lose_reply() {
  if
  :: outcome = failed;
    reply = NONE
  :: skip
  fi
}

#define ENDED (outcome == committed || outcome == lost || (wish != look && (outcome == fenced || outcome == open)))

inline answer_client() {
  if
  :: outcome == committed ->
    give_final_reply(reply)
#ifdef WITHOUT_RECEIPT_FOR_SUCCESS
  :: outcome == open ->
    give_final_reply(attempt)
#endif
#ifdef WITHOUT_PROOF_FOR_DENIAL
  :: outcome == failed && wish == release ->
    deny_effect()
#endif
  :: outcome == fenced && wish == store ->
    give_final_reply(REFUSAL)
  :: outcome == fenced && wish == release ->
    deny_effect()
  :: else  /* 503, in flight or outcome unknown: these promise nothing. */
  fi
}

#ifdef WITHOUT_NEW_ATTEMPT
/* A claim whose connection broke, and which arrives only after the gateway has repeated it as the same attempt. */
proctype LateClaim(byte attempt) {
  mtype outcome;
end_never:
  atomic {
    sent[attempt] && key.state == absent ->
    take_key()
  }
}
#endif

/* A crash is a jump to "restart". */
proctype Gateway() {
  byte attempt, seen_attempt, reply;
  mtype seen_state, heard, wish, outcome;
  bool lapsed;

end_idle:
  requests ? attempt;

claiming:
  claim();
  atomic {
    maybe_lose_reply();
    if
    :: outcome == busy ->
      goto claiming
#ifdef WITHOUT_NEW_ATTEMPT
    :: outcome == failed ->
      goto claiming
#endif
    :: outcome == failed ->  /* The claim is in doubt, and nothing was sent. */
      wish = release
    :: outcome == replay ->
      give_final_reply(reply);
      goto restart
    :: outcome == taken ->
      sent[attempt] = true;
      /* The answer need not fit what the application did or will do, and it may never come. */
      if
      :: heard = success
      :: heard = redirect
      :: heard = kept_refusal
      :: heard = error_or_silence
      fi;
      wish = (heard == kept_refusal -> store : (heard == error_or_silence -> release : look))
    :: goto restart
    fi;
    outcome = 0
  }

settling:
  atomic {
    if
    :: settle();
      maybe_lose_reply()
    :: outcome = failed
    fi
  }
  atomic {
    answer_client();
    if
    :: !ENDED ->
      outcome = 0;
      goto settling
    :: !ENDED && wish == look ->  /* The patience for a receipt is over. */
      wish = (heard == redirect -> store : mark_unknown);
      outcome = 0;
      goto settling
    :: skip
    fi
  }

restart:
  atomic {
    attempt = NONE;
    reply = NONE;
    heard = 0;
    wish = 0;
    outcome = 0;
    goto end_idle
  }
}

init {
  byte n;
  atomic {
    for (n : 1 .. TRIES) {
#ifdef WITHOUT_NEW_ATTEMPT
      run LateClaim(n);
#endif
      run Application(n)
    }
    for (n : 1 .. GATEWAYS) {
      run Gateway()
    }
    run Client()
  }
}
