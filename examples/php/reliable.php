<?php
// A publisher and a consumer that lose nothing, on php-amqplib.

declare(strict_types=1);

use PhpAmqpLib\Channel\AMQPChannel;
use PhpAmqpLib\Connection\AMQPStreamConnection;
use PhpAmqpLib\Exception\AMQPExceptionInterface;
use PhpAmqpLib\Exception\AMQPRuntimeException;
use PhpAmqpLib\Exception\AMQPTimeoutException;
use PhpAmqpLib\Message\AMQPMessage;

// Composer's copy, or else the system's.
require_once is_file(__DIR__ . '/vendor/autoload.php') ? __DIR__ . '/vendor/autoload.php' : 'PhpAmqpLib/autoload.php';

const PREFETCH = 20;
const TIMEOUT_SECONDS = 5;
const HEARTBEAT_SECONDS = 60;

/** Opens a connection of its own, and declares the queue as the site always has: durable, with no arguments. */
function open_channel(string $queue): AMQPChannel
{
    // Read on every attempt, so that a new password needs no restart.
    $file = getenv('AMQP_URL_FILE');
    $url = parse_url($file ? trim(file_get_contents($file)) : (string) getenv('AMQP_URL'));
    $connection = new AMQPStreamConnection(
        $url['host'],
        $url['port'] ?? 5672,
        rawurldecode($url['user']),
        rawurldecode($url['pass']),
        rawurldecode(substr($url['path'] ?? '', 1)) ?: '/',
        read_write_timeout: TIMEOUT_SECONDS,
        heartbeat: HEARTBEAT_SECONDS,
        channel_rpc_timeout: TIMEOUT_SECONDS,
    );
    // A blocked or dead broker would never answer connection.close.
    $connection->set_close_on_destruct(false);
    $channel = $connection->channel();
    $channel->queue_declare($queue, durable: true, auto_delete: false);
    return $channel;
}

/** Throws unless the broker confirms in time, because a web request cannot wait out an alarm. Repeat it with the same id. */
function publish(string $queue, string $id, array $body): void
{
    $channel = open_channel($queue);
    $connection = $channel->getConnection();
    $channel->confirm_select();
    $channel->set_nack_handler(fn () => throw new AMQPRuntimeException('refused: the queue is full'));
    $channel->set_return_listener(fn () => throw new AMQPRuntimeException('returned: there is no such queue'));
    $message = new AMQPMessage(json_encode($body, JSON_THROW_ON_ERROR), [
        'message_id' => $id,
        'content_type' => 'application/json',
        'delivery_mode' => AMQPMessage::DELIVERY_MODE_PERSISTENT,
    ]);
    $channel->basic_publish($message, '', $queue, mandatory: true);
    try {
        $channel->wait_for_pending_acks_returns(TIMEOUT_SECONDS);
    } catch (AMQPTimeoutException $error) {
        throw $connection->isBlocked() ? new AMQPRuntimeException('blocked: the broker is short of memory or disk') : $error;
    }
    $connection->close();
}

/** Skips a message that was handled before. In a real service, record the id in the transaction that does the work. */
function handle_once(string $id, string $body, callable $handle): string
{
    $directory = getenv('STATE_DIR') ?: 'state';
    is_dir($directory) || mkdir($directory, recursive: true);
    $receipt = "$directory/" . hash('sha256', $id);
    if (file_exists($receipt)) {
        return 'duplicate';
    }
    $handle(json_decode($body, true, flags: JSON_THROW_ON_ERROR));
    touch($receipt);
    return 'done';
}

/** Consumes until SIGTERM or SIGINT (with the pcntl extension), then finishes the current message. */
function consume(string $queue, callable $handle): void
{
    $stopping = false;
    if (extension_loaded('pcntl')) {
        pcntl_async_signals(true);
        foreach ([SIGTERM, SIGINT] as $signal) {
            pcntl_signal($signal, function () use (&$stopping) {
                $stopping = true;
            });
        }
    }
    $settle = function (AMQPMessage $message) use ($handle) {
        $id = $message->has('message_id') ? $message->get('message_id') : hash('sha256', $message->getBody());
        try {
            $outcome = handle_once($id, $message->getBody(), $handle);
        } catch (Throwable $error) {
            // To requeue, keep reject(): from RabbitMQ 4.3, nack() does not count towards deliveryLimit.
            $message->reject(requeue: false);
            echo "failed $id: {$error->getMessage()}\n";
            return;
        }
        $message->ack();
        echo "$outcome $id\n";
    };

    while (!$stopping) {
        try {
            $channel = open_channel($queue);
            $channel->basic_qos(0, PREFETCH, false);
            $channel->basic_consume($queue, callback: $settle);
            echo "consuming $queue\n";
            while (!$stopping) {
                try {
                    $channel->wait(timeout: 1);
                } catch (AMQPTimeoutException) {
                    $channel->getConnection()->checkHeartBeat();
                }
            }
            $channel->getConnection()->close();
        } catch (AMQPExceptionInterface $error) {
            // Also when the broker cancels the consumer, as it does when the queue is rebuilt.
            echo "trying again: {$error->getMessage()}\n";
            try {
                ($channel ?? null)?->getConnection()?->close();
            } catch (AMQPExceptionInterface) {
            }
            sleep(1);
        }
    }
}
